"""Users' files, validated once at the edge."""
