"""`zerowatch upload`"""

from __future__ import annotations

import tempfile
from argparse import Namespace
from pathlib import Path

from zerowatch._cli.common import chosen_run
from zerowatch._diagnose.analysis import Analysis
from zerowatch._errors import UnreadableInput
from zerowatch._format import notes
from zerowatch._format.findings_table import COLUMNS, table_rows
from zerowatch._output.html.report import render_html
from zerowatch._output.sharing.bundle import write_bundle
from zerowatch._read.run import find_runs

# Or wandb would add this machine's name, the user, the command line, the repository and the console to the run.
_NO_METADATA = {
    "host": "zerowatch",
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "_disable_meta": True,
    "_disable_stats": True,
    "_save_requirements": False,
}


def main(arguments: Namespace) -> int:
    recording = chosen_run(arguments)
    try:
        import wandb
    except ImportError as error:
        raise UnreadableInput("upload needs the wandb client: pip install wandb") from error
    jobs = (process.last(notes.Wandb) for process in recording.processes)
    job = next((job for job in jobs if job and job.id), None)  # a bundle does not name it
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "run.zip")
        report = Path(scratch, "report.html")
        write_bundle(recording, bundle, arguments.keep_all)
        anonymous = Analysis(find_runs([bundle])[-1])  # so the report holds nothing that the bundle does not
        report.write_text(render_html(anonymous), encoding="utf-8")
        findings = [finding.as_json() for finding in anonymous.diagnosis.findings]
        try:
            # A run of its own: resuming the job's would turn its state from crashed to finished.
            with wandb.init(
                project=arguments.project or (job.project if job else None) or None,
                entity=arguments.entity or (job.entity if job else None) or None,
                job_type="post-mortem",
                config={"job": job.id if job else None},
                settings=wandb.Settings(**_NO_METADATA),
            ) as run:
                artifact = wandb.Artifact(f"zerowatch-{job.id if job else run.id}", type="post-mortem")
                for path in (bundle, report):
                    artifact.add_file(str(path))
                run.log_artifact(artifact)
                run.log({"zerowatch/findings": wandb.Table(columns=list(COLUMNS), data=table_rows(findings))})
                is_offline = run.offline
        except wandb.Error as error:
            raise UnreadableInput(f"W&B refused: {error}") from error
    print(
        f"{'Staged for `wandb sync`' if is_offline else 'Sent'}: the artifact {artifact.name}, with "
        "report.html and run.zip"
    )
    return 0
