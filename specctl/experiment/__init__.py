"""What flows through specctl: requests, settings, samples and figures. Data only."""
