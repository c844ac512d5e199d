"""Records a pytest run for cuda-farm. PYTEST_DONT_REWRITE"""

# The hooks are in a module of their own, so that the journal, the ids and the probe can be imported without pytest.
pytest_plugins = ["pytest_cuda_farm.plugin"]
