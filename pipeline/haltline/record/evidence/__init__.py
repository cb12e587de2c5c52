"""The hash chain, signed proofs and exports."""
