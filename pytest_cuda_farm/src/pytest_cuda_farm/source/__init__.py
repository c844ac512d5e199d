"""What is being tested: the commit, the checkout, and the tests that its files define."""
