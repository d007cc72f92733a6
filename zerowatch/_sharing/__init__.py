"""What of a recording may be published. Bundles are made by it, and so are the alerts that a rank sends to W&B."""
