"""Time a call in R, excluding start-up and I/O."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workload import TimedResult

SCRIPT = """
library(cluster)
x <- read.csv("x.csv", stringsAsFactors = TRUE, na.strings = "")
calls <- 0
start <- Sys.time()
repeat {{
  result <- {call}
  calls <- calls + 1
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  if (seconds > 0.05) break
}}
writeBin(c(seconds / calls, {answer}), "answer.bin")
"""


def time_in_r(frame, call, result_expression):
    """Time the R expression `call`, with the polars `frame` bound to `x`.

    `result_expression` is R code that converts the call's `result` to a numeric vector.
    """
    if not shutil.which("Rscript"):
        raise ImportError("R is not installed")
    with tempfile.TemporaryDirectory() as directory:
        frame.write_csv(Path(directory, "x.csv"))
        Path(directory, "job.R").write_text(SCRIPT.format(call=call, answer=result_expression))
        subprocess.run(["Rscript", "job.R"], cwd=directory, check=True)
        output = np.fromfile(Path(directory, "answer.bin"))
    return TimedResult(float(output[0]), output[1:])
