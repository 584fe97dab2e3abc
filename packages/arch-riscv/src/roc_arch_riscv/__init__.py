"""The RISC-V base integer instruction sets, RV32I and RV64I, as a roc plugin."""
