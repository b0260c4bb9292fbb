"""A compiler from a function of tensors to machine code that takes many steps of one network inside the cache.

The stages, in order:

1. `trace` runs the function once under the `tracer`. The rules of `operations`, `layers` and `windows` restate each
   of torch's operations as `values`: arrays whose elements are `expressions`.
2. `fusion` gathers the arrays into loop nests, and `bands` puts those of one feature map under one loop.
3. `tiling` and `layout` choose each nest's vector axis and register tile, and each array's place in memory.
4. `loops` writes the nests as LLVM IR, through `elements`, `functions` and `assembly`.
5. `program` adds the loop over steps, has `machine` compile it, and checks the arguments of each call.
6. `check` compares the result with torch's.
"""
