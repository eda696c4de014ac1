"""reasoning-gym's generators and scorers. They run only in a sandbox, since some execute the text that they get."""
