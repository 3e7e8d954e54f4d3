# Times the R peers. bench/peers.py and bench/study.py call it:
#   Rscript peers.R JOB.json
# The job names a task and its inputs; the answer is printed as JSON.
job <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE))
quietly <- function(x) suppressMessages(suppressWarnings(x))
installed <- function(name) quietly(requireNamespace(name, quietly = TRUE))
clock <- function() as.numeric(Sys.time())

baseline <- function(R, k, n) {
  fit <- factanal(covmat = R, factors = k, n.obs = n, rotation = "none")
  GPArotation::oblimin(fit$loadings)$loadings
}

# Each takes a correlation matrix and returns the ML + oblimin pattern.
peers <- list(
  "factanal + GPArotation" = list(package = "GPArotation", fit = baseline),
  "psych" = list(package = "psych", fit = function(R, k, n) {
    psych::fa(R, k, n.obs = n, fm = "ml", rotate = "oblimin", n.rotations = 1)$loadings
  }),
  "lavaan" = list(package = "lavaan", fit = function(R, k, n) {
    lavaan::efa(sample.cov = R, sample.nobs = n, nfactors = k, se = "none",
                rotation = list("oblimin", rstarts = 0))$loadings
  }),
  "EFAtools" = list(package = "EFAtools", fit = function(R, k, n) {
    EFAtools::efa_fit(R, k, N = n, estimator = "ML", rotation = "oblimin",
                      rotate_control = EFAtools::rotate_control(normalize = FALSE))$rot_loadings
  }),
  "EFAtools C++ kernels" = list(package = "EFAtools", fit = function(R, k, n) {
    start <- (1 - 0.5 * k / nrow(R)) / diag(chol2inv(chol(R)))
    unrotated <- EFAtools:::.fit_ml_cpp(R, k, start, 0.005)$loadings
    EFAtools:::.rotate_oblimin(unrotated, normalize = FALSE)$loadings
  })
)

# Calls step(1), step(2), ... until the time or the inputs run out.
loop <- function(step, most) {
  step(1)
  answers <- list()
  start <- clock()
  while (length(answers) < most && (length(answers) < 3 || clock() - start < job$seconds)) {
    answers[[length(answers) + 1]] <- step(length(answers) + 1)
  }
  list(seconds = (clock() - start) / length(answers), answers = answers)
}

pattern <- function(fit, R, k, n) {
  tryCatch(matrix(fit(R, k, n), nrow(R)), error = function(e) matrix(NA_real_, nrow(R), k))
}

batch <- function() {
  names <- paste0("x", seq_len(job$p))
  stack <- array(readBin(job$file, "double", job$p^2 * job$count), c(job$p, job$p, job$count),
                 list(names, names, NULL))
  present <- Filter(function(peer) installed(peer$package), peers)
  if (isTRUE(job$baseline_only)) present <- present[1]
  lapply(present, function(peer) {
    quietly(loop(function(i) pattern(peer$fit, stack[, , i], job$k, job$n), job$count))
  })
}

bootstrap <- function() {
  x <- as.matrix(na.omit(read.csv(job$file)[seq_len(job$p)]))
  set.seed(1)
  quietly(loop(function(i) {
    pattern(baseline, cor(x[sample.int(nrow(x), replace = TRUE), ]), job$k, nrow(x))
  }, 1e6))
}

simulate <- function() {
  set.seed(1)
  quietly(loop(function(i) {
    pattern(baseline, cov2cor(rWishart(1, job$n - 1, job$cov)[, , 1]), job$k, job$n)
  }, 1e6))
}

cat(jsonlite::toJSON(get(job$task)(), auto_unbox = TRUE, digits = 8, na = "null"))
