"""What the dashboard's pages show. Each view is also the page's JSON, so its field names are public."""
