"""The hooks that a job adds to the plugin's recorder, inside each pytest process."""
