"""From linalg to machine code, for the JIT and the object file alike."""
