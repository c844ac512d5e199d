"""What runs inside a job. Of the farm it imports only the plugin, and it needs Python 3.10 or later."""
