"""What the audit remembers of each test from job to job, and how it follows a test that moves."""
