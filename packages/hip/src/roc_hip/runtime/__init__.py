"""The state behind the HIP API: devices, allocations, loaded code, streams and graphs."""
