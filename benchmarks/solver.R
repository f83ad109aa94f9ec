# Times one of quantreg's solvers on the problem that solver.py wrote.
# Arguments: file, rows, columns, level, method, budget in seconds.
# Prints the median time, then the coefficients.
suppressMessages(library(quantreg))
arguments <- commandArgs(trailingOnly = TRUE)
rows <- as.integer(arguments[2])
columns <- as.integer(arguments[3])
level <- as.numeric(arguments[4])
budget <- as.numeric(arguments[6])

input <- file(arguments[1], "rb")
y <- readBin(input, "double", rows)
x <- matrix(readBin(input, "double", rows * columns), rows)
close(input)

solver <- list(fn = rq.fit.fnb, pfn = rq.fit.pfn)[[arguments[5]]]
set.seed(0)
times <- c()
while (sum(times) < budget) {
  start <- Sys.time()
  fit <- suppressWarnings(solver(x, y, tau = level))
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
if (length(times) > 1) times <- times[-1]
cat(sprintf("%.17g", c(median(times), fit$coefficients)))
