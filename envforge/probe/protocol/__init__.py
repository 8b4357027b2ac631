"""What the host and the probe share: how the probe is sent, what it is asked, and what it answers."""
