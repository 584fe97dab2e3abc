"""AMD GPU encodings: one description of each instruction, read by the decoder, printer, parser and encoder.

A plugin's table lists *forms*. A form is one encoding of one opcode: its fixed bits, and a *slot* for each operand
and modifier. A slot turns its bits into text and into a value, and text back into its bits.
"""

from roc_isa.amdgpu.encoding.codec import TableEncodings

__all__ = ["TableEncodings"]
