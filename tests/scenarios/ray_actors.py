"""Two ZeRO-3 ranks inside Ray actors, with no launcher. Only rank 0 saves."""

import os
import sys

import ray


@ray.remote(num_cpus=0)
class Rank:
    def train(self, rank, port):
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port
        )
        import toy

        toy.setup()
        model = toy.TinyLM()
        engine = toy.make_engine(model)
        toy.train(engine, 2)
        if rank == 0:
            engine.save_checkpoint("out")
        toy.train(engine, 2)


ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100_000_000, _node_ip_address="127.0.0.1")
ranks = [Rank.remote() for _ in range(2)]
ray.get([actor.train.remote(rank, sys.argv[1]) for rank, actor in enumerate(ranks)])
