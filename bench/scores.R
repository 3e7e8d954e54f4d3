# Times the posterior scores of lavaan and mirt, a row. bench/sweep/scoring.py writes the job.
job <- jsonlite::fromJSON(commandArgs(TRUE)[1])
cells <- readBin(job$file, "double", job$n * job$p)
x <- as.data.frame(matrix(cells, ncol = job$p, byrow = TRUE, dimnames = list(NULL, job$names)))
fitted <- x[1:2000, ]; new <- x[seq_len(job$rows), ]

if (job$task == "lavaan") {
  fit <- lavaan::cfa(job$model, fitted, ordered = TRUE, se = "none", test = "none")
  score <- function() lavaan::lavPredict(fit, new, method = "EBM")
} else {
  suppressMessages(library(mirt))
  own <- split(seq_len(job$p), ceiling(seq_len(job$p) * job$k / job$p))
  model <- paste0("F", seq_along(own), " = ", sapply(own, paste, collapse = ","), collapse = "\n")
  # Scoring takes as long at the starting values, and fitting five factors takes minutes.
  fit <- mirt(fitted, mirt.model(model), "graded", TOL = NaN, quadpts = 3, verbose = FALSE)
  score <- function() fscores(fit, job$method, response.pattern = as.matrix(new), quadpts = if (job$k > 1) 3)
}
seconds <- system.time(scores <- score())[["user.self"]] / job$rows
cat(jsonlite::toJSON(list(seconds = seconds, scores = unname(unclass(scores)[, seq_len(job$k)])), digits = 10, auto_unbox = TRUE))
