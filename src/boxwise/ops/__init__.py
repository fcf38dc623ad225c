"""The public functions: check, bring to one form, call a kernel, hand back."""
