"""From what the rules flag to findings and problems, with their keys and waivers."""
