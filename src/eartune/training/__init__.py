"""The LightningModule, its data, and the pure rules for stopping and validating."""
