from gemmsmith.sizes import ceil_div
from gemmsmith.kernels.gpu.operands import Copy
def cycles(problem, gpu, operands, choice):
    c = choice.config
    m, n = c.oriented(problem.m, problem.n)
    pieces = max(ceil_div(problem.k, choice.piece_k),1); split = getattr(c, "split", 1); mc = getattr(c, "multicast", 1)
    blocks = problem.count * ceil_div(m, c.block_m*mc)*mc * ceil_div(n, c.block_n) * pieces * split
    turns = ceil_div(ceil_div(min(choice.piece_k, problem.k), split), c.block_k)
    area, lines = c.block_m*c.block_n, c.block_m+c.block_n/mc
    sk = any(not x.is_aligned for x in choice.copied(operands))
    main = turns * max(area*c.block_k/(4096 if hasattr(c,"split") else 2000), lines*c.block_k/(25 if sk else 45))
    t = max(ceil_div(blocks, gpu.units) * (main + area/8 + 200), (sum(x.size for x in operands)+problem.count*m*n*problem.out.dtype.itemsize)/13/gpu.units)
    return 6000 + t + sum(4000 + 1.5*x.size/13/gpu.units for x, y in zip(operands, choice.copies) if y is not Copy.NONE) + 2000*(split>1) + (pieces>1)*(4000+pieces*problem.count*m*n*8/20/gpu.units)
