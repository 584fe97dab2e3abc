"""The tests. Being a package keeps a folder such as tests/triton from hiding the module of that name."""
