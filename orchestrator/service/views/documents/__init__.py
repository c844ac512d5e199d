"""The JSON that commands print, and that the routes which mirror them serve.

Each key is spelt out, so that renaming a field of the model can't change the JSON. Times are ISO 8601 text.
The types are `typing_extensions.TypedDict`s, since Pydantic reads no other kind on Python 3.11.
"""
