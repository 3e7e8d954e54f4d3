# Times the R peers. bench/r.py calls it:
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

# Any extraction and rotation, by the quickest R function that has it.
any_efa <- function() {
  stack <- array(readBin(job$file, "double", job$p^2 * job$count), c(job$p, job$p, job$count))
  by_psych <- function(R, ...) psych::fa(R, job$k, n.obs = job$n, rotate = "none", warnings = FALSE, ...)
  extract <- switch(job$method,
    ml = function(R) factanal(covmat = R, factors = job$k, n.obs = job$n, rotation = "none"),
    minres = , triads = function(R) by_psych(R, fm = "minres"),
    ipf = function(R) by_psych(R, fm = "pa"),
    pf = function(R) by_psych(R, fm = "pa", max.iter = 1),
    pca = function(R) psych::principal(R, job$k, rotate = "none"))
  rotate <- switch(job$rotation, none = identity, varimax = varimax, promax = promax,
                   getExportedValue("GPArotation", job$rotation))
  quietly(loop(function(i) {
    tryCatch(length(rotate(unclass(extract(stack[, , i])$loadings))), error = function(e) NA)
  }, job$count))
}

retention <- function() {
  x <- na.omit(tables()(1))
  quietly(loop(function(i) length(psych::vss(x, plot = FALSE)), 3))
}

omega <- function() {
  x <- tables()(1)
  quietly(loop(function(i) {
    psych::omega(x[sample.int(nrow(x), replace = TRUE), ], 3, plot = FALSE, flip = FALSE)$omega_h
  }, 1e6))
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

# `job$options` are lavaan's own.
lavaan_fit <- function(data, ...) {
  settings <- c(list(model = job$model, data = data), job$options, list(...))
  do.call(lavaan::sem, settings)
}

tables <- function() {
  values <- array(readBin(job$file, "double", job$p * job$n * job$count), c(job$p, job$n, job$count))
  function(i) setNames(as.data.frame(t(values[, , i])), job$names)
}

sem_batch <- function() {
  table <- tables()
  quietly(loop(function(i) {
    fit <- lavaan_fit(table(i))
    if (!lavaan::lavInspect(fit, "converged")) return(NA)
    lavaan::fitMeasures(fit, c("chisq", "cfi", "tli", "rmsea", "rmsea.ci.lower", "srmr"))[[1]]
  }, job$count))
}

sem_minima <- function() {
  table <- tables()
  quietly(loop(function(i) {
    fit <- lavaan_fit(table(i), se = "none", test = "none", baseline = FALSE)
    if (lavaan::lavInspect(fit, "converged")) 2 * lavaan::lavInspect(fit, "optim")$fx else NA
  }, job$count))
}

sem_bootstrap <- function() {
  fit <- quietly(lavaan_fit(tables()(1)))
  set.seed(1)
  start <- clock()
  draws <- quietly(lavaan::bootstrapLavaan(fit, R = job$resamples))
  list(seconds = (clock() - start) / job$resamples, answers = apply(draws, 2, sd, na.rm = TRUE))
}

polychoric <- function() {
  x <- na.omit(tables()(1))
  quietly(loop(function(i) {
    rows <- if (i == 1) seq_len(nrow(x)) else sample.int(nrow(x), replace = TRUE)
    unclass(lavaan::lavCor(x[rows, ], ordered = names(x)))
  }, 1e6))
}

parallel <- function() {
  x <- na.omit(tables()(1))
  options(mc.cores = 1)
  start <- clock()
  capture.output(found <- quietly(psych::fa.parallel(x, n.iter = job$draws, plot = FALSE)))
  list(seconds = clock() - start, answers = found$ncomp)
}

# One factor whose mean and variance, and the `job$dif` items' three parameters, are moderated.
mnlfa <- function() {
  quietly(library(OpenMx))
  mxOption(key = "Number of Threads", value = 1)
  data <- tables()(1)
  items <- setdiff(job$names, job$moderators)
  p <- length(items)
  m <- length(job$moderators)
  by_item <- function(name, start) {
    mxMatrix("Full", p, 1 + m, free = cbind(TRUE, matrix(items %in% job$dif, p, m)),
             values = cbind(start, matrix(0, p, m)), name = name)
  }
  by_factor <- function(name) mxMatrix("Full", 1, 1 + m, free = c(FALSE, rep(TRUE, m)), values = 0, name = name)
  model <- mxModel("m", mxData(data, "raw"),
    mxMatrix("Full", 1 + m, 1, values = 1, labels = c(NA, paste0("data.", job$moderators)), name = "x"),
    by_item("nu", colMeans(data[items])), by_item("lambda", rep(0.7, p)), by_item("theta", rep(-0.5, p)),
    by_factor("alpha"), by_factor("beta"), mxAlgebra(lambda %*% x, name = "L"),
    mxAlgebra(t(nu %*% x + L %*% alpha %*% x), name = "mu"),
    mxAlgebra(L %*% exp(beta %*% x) %*% t(L) + vec2diag(exp(theta %*% x)), name = "sigma"),
    mxExpectationNormal("sigma", "mu", items), mxFitFunctionML())
  start <- clock()
  fit <- quietly(mxRun(model, silent = TRUE))
  list(seconds = clock() - start, answers = fit$output$minimum)
}

cat(jsonlite::toJSON(get(job$task)(), auto_unbox = TRUE, digits = 10, na = "null"))
