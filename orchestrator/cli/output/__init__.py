"""What the commands print: the terminal and the CI formats."""
