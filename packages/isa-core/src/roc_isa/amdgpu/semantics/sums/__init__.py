"""The sums of matrix and dot units, a step at a time, as `amdgpu/summation.py` describes them.

Each kind of unit has a definition that holds for all operands, and a much shorter one for *ordinary* operands: those
that are so far inside f32's range that nothing on the way overflows, is subnormal or is a NaN.
"""
