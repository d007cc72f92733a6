"""What several integrations refer to: call sites, models, engines, phases and passes."""
