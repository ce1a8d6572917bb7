"""What all operators share: signatures, arguments, shape rules and automatic gradients."""
