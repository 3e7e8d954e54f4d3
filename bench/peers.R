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

lavaan_efa <- function(k, ...) {
  lavaan::efa(nfactors = k, rotation = list("oblimin", rstarts = 0), ...)
}

# Each returns unrotated loadings.
by_psych <- function(R, k, ...) psych::fa(R, k, n.obs = job$n, rotate = "none", warnings = FALSE, ...)$loadings
extractions <- list(
  ml = function(R, k) factanal(covmat = R, factors = k, n.obs = job$n, rotation = "none")$loadings,
  minres = function(R, k) by_psych(R, k, fm = "minres"),
  triads = function(R, k) by_psych(R, k, fm = "minres"),
  ipf = function(R, k) by_psych(R, k, fm = "pa"),
  pf = function(R, k) by_psych(R, k, fm = "pa", max.iter = 1),
  pca = function(R, k) psych::principal(R, k, rotate = "none")$loadings
)
unexplained <- function(R) 1 / diag(chol2inv(chol(R)))
usual_start <- function(R, k) (1 - 0.5 * k / nrow(R)) * unexplained(R)
ml_kernel <- function(R, k) EFAtools:::.fit_ml_cpp(R, k, usual_start(R, k), 0.005)
extraction_kernels <- list(
  ml = function(R, k) ml_kernel(R, k)$loadings,
  minres = function(R, k) EFAtools:::.fit_uls_cpp(R, k, unexplained(R), 0.005)$loadings,
  ipf = function(R, k) EFAtools:::.paf_iter(1 - unexplained(R), 1e-3, R, k, TRUE, 1, 300)$L,
  pf = function(R, k) EFAtools:::.paf_iter(1 - unexplained(R), 1e-3, R, k, TRUE, 1, 1)$L
)

# Each returns a list with the rotated `loadings`.
rotations <- list(
  none = function(L) list(loadings = L), varimax = varimax, promax = promax,
  quartimax = GPArotation::quartimax, equamax = GPArotation::equamax, parsimax = GPArotation::parsimax,
  quartimin = GPArotation::quartimin, oblimin = GPArotation::oblimin, geomin = GPArotation::geominQ,
  bifactor = GPArotation::bifactorT, infomax = GPArotation::infomaxQ, entropy = GPArotation::entropy,
  bentler = GPArotation::bentlerQ, cf = function(L) GPArotation::cfQ(L, kappa = 0.2),
  target = function(L) GPArotation::targetQ(L, Target = job$target)
)
orthomax <- function(L, kappa, normalize = FALSE) EFAtools:::.rotate_cf_orth(L, kappa, normalize = normalize)
rotation_kernels <- list(
  none = rotations$none,
  varimax = function(L) orthomax(L, 1 / nrow(L), TRUE),
  quartimax = function(L) orthomax(L, 0),
  equamax = function(L) orthomax(L, ncol(L) / (2 * nrow(L))),
  parsimax = function(L) orthomax(L, (ncol(L) - 1) / (nrow(L) + ncol(L) - 2)),
  quartimin = function(L) EFAtools:::.rotate_oblimin(L, normalize = FALSE),
  oblimin = function(L) EFAtools:::.rotate_oblimin(L, normalize = FALSE),
  geomin = function(L) EFAtools:::.rotate_geomin_oblq(L, normalize = FALSE),
  bifactor = function(L) EFAtools:::.rotate_bifactor_orth(L, normalize = FALSE),
  bentler = function(L) EFAtools:::.rotate_bentler_oblq(L, normalize = FALSE)
)

# Each takes a correlation matrix and returns the ML + oblimin pattern.
peers <- list(
  "factanal + GPArotation" = list(package = "GPArotation", fit = baseline),
  "psych" = list(package = "psych", fit = function(R, k, n) {
    psych::fa(R, k, n.obs = n, fm = "ml", rotate = "oblimin", n.rotations = 1)$loadings
  }),
  "lavaan" = list(package = "lavaan", fit = function(R, k, n) {
    lavaan_efa(k, sample.cov = R, sample.nobs = n, se = "none")$loadings
  }),
  "EFAtools" = list(package = "EFAtools", fit = function(R, k, n) {
    EFAtools::efa_fit(R, k, N = n, estimator = "ML", rotation = "oblimin",
                      rotate_control = EFAtools::rotate_control(normalize = FALSE))$rot_loadings
  }),
  "EFAtools C++ kernels" = list(package = "EFAtools", fit = function(R, k, n) {
    rotation_kernels$oblimin(extraction_kernels$ml(R, k))$loadings
  })
)

# Calls step(1), step(2), ... until the time or the inputs run out. A first call loads R's code, and
# is left out unless it is so slow that loading is a small part of it.
loop <- function(step, most) {
  if (!is.null(job$model)) installed("lavaan")
  first <- system.time(answer <- step(1), gcFirst = FALSE)[["elapsed"]]
  if (first > 5) return(list(seconds = first, answers = list(answer)))
  answers <- list()
  start <- clock()
  while (length(answers) < most && (!length(answers) || clock() - start < job$seconds)) {
    answers[[length(answers) + 1]] <- step(length(answers) + 1)
  }
  list(seconds = (clock() - start) / length(answers), answers = answers)
}

pattern <- function(fit, R, k, n) {
  tryCatch(matrix(fit(R, k, n), nrow(R)), error = function(e) matrix(NA_real_, nrow(R), k))
}

# Adds the time of EFAtools' kernels to that of a loop, where they are installed.
with_kernels <- function(found, step, most, each = 1) {
  if (installed("EFAtools")) found$kernels <- quietly(loop(step, most))$seconds / each
  found
}

matrices <- function() {
  names <- paste0("x", seq_len(job$p))
  array(readBin(job$file, "double", job$p^2 * job$count), c(job$p, job$p, job$count),
        list(names, names, NULL))
}

tables <- function() {
  values <- array(readBin(job$file, "double", job$p * job$n * job$count), c(job$p, job$n, job$count))
  function(i) setNames(as.data.frame(t(values[, , i])), job$names)
}

resample <- function(x) x[sample.int(nrow(x), replace = TRUE), ]

versions <- function() {
  present <- intersect(c("GPArotation", "psych", "lavaan", "semTools", "mirt", "OpenMx", "EFAtools"), .packages(TRUE))
  c(list(R = format(getRversion())), sapply(present, function(name) format(packageVersion(name))))
}

batch <- function() {
  stack <- matrices()
  present <- Filter(function(peer) installed(peer$package), peers)
  if (isTRUE(job$baseline_only)) present <- present[1]
  lapply(present, function(peer) {
    quietly(loop(function(i) pattern(peer$fit, stack[, , i], job$k, job$n), job$count))
  })
}

# The discrepancies that each way reaches, with oblimin after it. The start for a variable is one in
# which that variable is nearly a factor.
spare_factor <- function() {
  stack <- matrices()
  by_factanal <- function(R, starts) {
    fit <- factanal(covmat = R, factors = job$k, n.obs = job$n, rotation = "none", start = starts)
    GPArotation::oblimin(fit$loadings)
    fit$criteria[["objective"]]
  }
  ways <- list(
    "factanal, one start" = function(R) by_factanal(R, usual_start(R, job$k)),
    "factanal, a start for each variable" = function(R) {
      by_factanal(R, cbind(usual_start(R, job$k), ifelse(diag(nrow(R)) == 1, 0.02, unexplained(R))))
    },
    "EFAtools C++ kernels, one start" = if (installed("EFAtools")) function(R) {
      fit <- ml_kernel(R, job$k)
      rotation_kernels$oblimin(fit$loadings)
      fit$Fm
    }
  )
  lapply(if (is.null(job$way)) Filter(is.function, ways) else ways[job$way], function(way) {
    quietly(loop(function(i) tryCatch(way(stack[, , i]), error = function(e) NA), job$count))
  })
}

# Any extraction and rotation, by the quickest R function that has it.
any_efa <- function() {
  stack <- matrices()
  step <- function(extract, rotate) {
    fit <- function(R, k, n) rotate(unclass(extract(R, k)))$loadings
    function(i) pattern(fit, stack[, , i], job$k, job$n)
  }
  found <- quietly(loop(step(extractions[[job$method]], rotations[[job$rotation]]), job$count))
  extract <- extraction_kernels[[job$method]]
  rotate <- rotation_kernels[[job$rotation]]
  if (is.null(extract) || is.null(rotate)) found else with_kernels(found, step(extract, rotate), job$count)
}

rotate_only <- function() {
  table <- tables()
  stack <- lapply(seq_len(job$count), function(i) as.matrix(table(i)))
  quietly(loop(function(i) matrix(GPArotation::oblimin(stack[[i]])$loadings, job$n), job$count))
}

raw_efa <- function() {
  x <- as.matrix(tables()(1))
  quietly(loop(function(i) length(baseline(cor(x), job$k, nrow(x))), 1e6))
}

efa_errors <- function() {
  stack <- matrices()
  quietly(loop(function(i) length(lavaan_efa(job$k, sample.cov = stack[, , i], sample.nobs = job$n)), job$count))
}

efa_sandwich <- function() {
  x <- tables()(1)
  quietly(loop(function(i) length(lavaan_efa(job$k, data = resample(x), se = "robust.huber.white")), 1e6))
}

retention <- function() {
  x <- tables()(1)
  quietly(loop(function(i) length(psych::vss(x, plot = FALSE)), 1))
}

simulate_retention <- function() {
  set.seed(1)
  quietly(loop(function(i) {
    R <- cov2cor(rWishart(1, job$n - 1, job$cov)[, , 1])
    length(psych::vss(R, job$k, fm = "mle", n.obs = job$n, plot = FALSE))
  }, 1e6))
}

omega <- function() {
  x <- tables()(1)
  quietly(loop(function(i) {
    psych::omega(resample(x), 3, plot = FALSE, flip = FALSE)$omega_h
  }, 1e6))
}

scales <- function() {
  x <- tables()(1)
  quietly(loop(function(i) c(psych::scoreItems(job$keys, x, impute = "none", min = 1, max = 6)$alpha), 1e6))
}

alpha_of <- function(S) nrow(S) / (nrow(S) - 1) * (1 - sum(diag(S)) / sum(S))

# From each scale's own covariances, which is far quicker than psych.
resampled_alphas <- function() {
  x <- as.matrix(tables()(1))
  keyed <- lapply(job$keys, function(key) t(t(x[, sub("-", "", key)]) * ifelse(startsWith(key, "-"), -1, 1)))
  set.seed(1)
  loop(function(i) {
    rows <- sample.int(nrow(x), replace = TRUE)
    unname(sapply(keyed, function(items) alpha_of(cov(items[rows, ], use = "pairwise"))))
  }, 1e6)
}

normal_rows <- function(root) matrix(rnorm(job$n * nrow(root)), job$n) %*% root

simulate_alpha <- function() {
  root <- chol(job$cov)
  loop(function(i) alpha_of(cov(normal_rows(root))), 1e6)
}

bootstrap <- function() {
  x <- as.matrix(tables()(1))
  use <- if (is.null(job$missing)) "everything" else "pairwise"
  method <- if (is.null(job$correlation)) "pearson" else job$correlation
  set.seed(1)
  quietly(loop(function(i) pattern(baseline, cor(resample(x), use = use, method = method), job$k, nrow(x)), 1e6))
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

# What a user reads from a fit. bench/sweep/sem.py reads the same from jaxfa's.
readings <- list(
  estimates = function(fit) unname(c(lavaan::coef(fit))),
  errors = function(fit) sqrt(diag(lavaan::vcov(fit), names = FALSE)),
  chi_square = function(fit) {
    indices <- c("chisq", "cfi", "tli", "rmsea", "rmsea.ci.lower")
    if (length(fit@test) > 1 && !is.null(fit@test[[length(fit@test)]]$scaling.factor)) indices <- paste0(indices, ".scaled")
    lavaan::fitMeasures(fit, c(indices, "srmr"))[[1]]
  },
  loadings = function(fit) {
    readings$chi_square(fit)
    sort(abs(lavaan::lavInspect(fit, "std")$lambda))
  },
  largest_index = function(fit) max(lavaan::modindices(fit, standardized = FALSE)$mi, na.rm = TRUE),
  omegas = function(fit) unname(unlist(semTools::compRelSEM(fit, obs.var = FALSE)))
)

read <- function(fit) if (lavaan::lavInspect(fit, "converged")) readings[[job$reading]](fit) else NA

# A single dataset is fitted again and again.
over_tables <- function(analyse) {
  table <- tables()
  quietly(loop(function(i) analyse(table(min(i, job$count))), if (job$count > 1) job$count else 1e6))
}

sem_batch <- function() over_tables(function(x) read(lavaan_fit(x)))

ladder <- function() over_tables(function(x) {
  equal <- c("", "loadings", "intercepts", "residuals")
  fits <- lapply(1:4, function(i) lavaan_fit(x, group.equal = equal[1:i]))
  try(lavaan::lavTestLRT(fits[[1]], fits[[2]], fits[[3]], fits[[4]]), silent = TRUE)
  sapply(fits, read)
})

sem_simulate <- function() {
  root <- chol(job$cov)
  dimnames(root) <- list(job$names, job$names)
  set.seed(1)
  quietly(loop(function(i) read(if (is.null(job$thresholds)) {
    S <- rWishart(1, job$n - 1, job$cov / (job$n - 1))[, , 1]
    lavaan_fit(NULL, sample.cov = `dimnames<-`(S, dimnames(root)), sample.nobs = job$n)
  } else {
    lavaan_fit(as.data.frame(apply(normal_rows(root), 2, findInterval, job$thresholds)))
  }), 1e6))
}

sem_minima <- function() {
  table <- tables()
  quietly(loop(function(i) {
    fit <- lavaan_fit(table(i), se = "none", test = "none", baseline = FALSE)
    if (!lavaan::lavInspect(fit, "converged")) return(NA)
    2 * lavaan::lavInspect(fit, "optim")$fx + job$penalty * !lavaan::lavInspect(fit, "post.check")
  }, job$count))
}

# The time of the full sample's fit says how many resamples there is time for.
sem_bootstrap <- function() {
  x <- tables()(1)
  installed("lavaan")
  once <- system.time(fit <- quietly(lavaan_fit(x, se = "none")))[["elapsed"]]
  count <- max(ceiling(4 * job$seconds / once), 10)
  set.seed(1)
  start <- clock()
  type <- if (job$kind == "rows") "ordinary" else "bollen.stine"
  draws <- quietly(lavaan::bootstrapLavaan(fit, R = count, type = type))
  list(seconds = (clock() - start) / count, answers = matrix(draws, count))
}

# Resamples of rows, or of whole clusters, each fitted without errors or a test.
sem_refits <- function() {
  x <- tables()(1)
  cluster <- job$options$cluster
  units <- if (is.null(cluster)) seq_len(nrow(x)) else split(seq_len(nrow(x)), x[[cluster]])
  job$options$cluster <<- NULL
  set.seed(1)
  quietly(loop(function(i) {
    rows <- unlist(sample(units, replace = TRUE))
    read(lavaan_fit(x[rows, ], se = "none", test = "none", meanstructure = !is.null(cluster)))
  }, 1e6))
}

two_step <- function() {
  x <- tables()(1)
  quietly(loop(function(i) {
    tryCatch(length(lavaan::sam(job$model, resample(x), se = "none")), error = function(e) NA)
  }, 1e6))
}

polychoric <- function() {
  x <- tables()(1)
  codes <- sapply(x, function(column) as.integer(factor(column)) - 1L)
  found <- quietly(loop(function(i) {
    pattern(baseline, unclass(lavaan::lavCor(resample(x), ordered = names(x))), job$k, nrow(x))
  }, 1e6))
  with_kernels(found, function(i) {
    length(peers[["EFAtools C++ kernels"]]$fit(EFAtools:::.polychoric_cpp(resample(codes), "none", FALSE)$R, job$k))
  }, 1e6)
}

em <- function() {
  x <- tables()(1)
  quietly(loop(function(i) {
    pattern(baseline, unclass(lavaan::lavCor(resample(x), missing = "fiml")), job$k, nrow(x))
  }, 1e6))
}

# Seconds for one draw.
parallel <- function() {
  x <- tables()(1)
  options(mc.cores = 1)
  installed("psych")
  start <- clock()
  capture.output(quietly(psych::fa.parallel(x, fa = "pc", n.iter = job$draws, plot = FALSE)))
  found <- list(seconds = (clock() - start) / job$draws)
  with_kernels(found, function(i) length(EFAtools:::.parallel_sim(job$draws, ncol(x), nrow(x), 1)), 5, job$draws)
}

graded <- function() {
  x <- tables()(1)
  quietly(loop(function(i) length(mirt::mirt(x, 1, "graded", SE = TRUE, verbose = FALSE)), 1e6))
}

# One factor whose mean and variance, and the `job$dif` items' three parameters, are moderated.
mnlfa <- function() {
  quietly(library(OpenMx))
  mxOption(key = "Number of Threads", value = 1)
  if (!job$errors) for (key in c("Calculate Hessian", "Standard Errors")) mxOption(key = key, value = "No")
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
