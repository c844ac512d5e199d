"""The code behind the `farm` command. These modules are internal and change without notice."""
