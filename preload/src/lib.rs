//! `libfastsock.so`: the descriptor table and the C library's entry points.
