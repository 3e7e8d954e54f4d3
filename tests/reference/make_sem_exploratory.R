# Writes sem_exploratory.json: lavaan's answers for efa() blocks.
# Run it from this folder: Rscript make_sem_exploratory.R
source("lavaan_cases.R")

# After an oblique rotation, lavaan's default errors standardise the items as if the factors were
# uncorrelated. Its delta method does not, but takes crude differences. These are central ones.
central <- function(func, x, method, method.args, ...) {
  do.call(cbind, lapply(seq_along(x), function(j) {
    step <- 2e-3 * (seq_along(x) == j)
    (func(x + step, ...) - func(x - step, ...)) / 4e-3
  }))
}
assignInNamespace("jacobian", central, "numDeriv")

run <- function(data, model, options) {
  rotation <- options$rotation
  if (is.null(rotation)) rotation <- list(criterion = "geomin", delta = 0.001)
  if (identical(rotation, "none")) rotation <- list(criterion = "none")
  how <- list(gpa.tol = 1e-6, max.iter = 400, rstarts = 5, orthogonal = isFALSE(rotation$oblique))
  how$geomin.epsilon <- rotation$delta
  if (!is.null(rotation$target)) {
    how$target <- replace(rotation$target, is.na(rotation$target), 0)
    how$target.mask <- 1 * !is.na(rotation$target)
    rotation$criterion <- "pst"
  }
  options$rotation <- NULL
  names(options) <- gsub("_", ".", names(options))
  settings <- list(model = model, data = read(data), rotation = rotation$criterion, rotation.args = how,
                   control = list(rel.tol = 1e-12), check.gradient = FALSE,
                   optim.force.converged = TRUE, optim.attempts = 1)
  fitted <- function(errors) {
    set.seed(1)
    suppressWarnings(do.call(sem, c(settings, options, rotation.se = errors)))
  }
  # Only the errors are the delta method's: with it, lavaan miscounts the parameters.
  fit <- fitted("bordered")
  fit@ParTable$se <- ifelse(fit@ParTable$se > 0, fitted("delta")@ParTable$se, 0)
  fit
}

block <- function(name, factors, items) {
  paste(paste0('efa("', name, '")*', factors, collapse = " + "), "=~", paste(items, collapse = " + "))
}
two <- block("a", c("f1", "f2"), paste0("x", 1:6))
traits <- c("N1", "N2", "N3", "C1", "C2", "C3")
geomin <- list(criterion = "geomin", delta = 0.01)
target <- cbind(c(NA, NA, NA, 0, 0, 0), c(0, 0, 0, NA, NA, NA))[, 2:1]
esem <- function(...) case(..., tol = 3e-4)
cases <- list(
  esem("esem-structural", "hs1939", paste(two, "; g =~ x7 + x8 + x9; f1 + f2 ~ ageyr; g ~ a*f1 + b*f2; gap := a - b")),
  esem("esem-covariance", "hs1939", paste(two, "; g =~ x7 + x8 + x9; x2 ~~ x7"), rotation = geomin, estimator = "MLR"),
  esem("esem-target", "hs1939", two, rotation = list(criterion = "target", target = target), estimator = "MLM"),
  esem("esem-varimax", "hs1939", two, rotation = list(criterion = "varimax", oblique = FALSE), estimator = "GLS"),
  esem("esem-unrotated", "hs1939", block("a", c("f1", "f2"), paste0("x", c(4, 1:3, 5:6))), rotation = "none"),
  # lavaan's robust indices here differ from its own for the same model unrotated.
  without_robust(esem("esem-fiml", "hs1939_missing", two, rotation = geomin, missing = "fiml")),
  esem("esem-groups", "hs1939", two, rotation = geomin, group = "school"),
  esem("esem-scalar", "hs1939", two, rotation = geomin, group = "school", group_equal = c("loadings", "intercepts")),
  esem("esem-ordinal", "bfi", block("a", c("f1", "f2"), traits), rotation = geomin, ordered = traits),
  esem("esem-two-blocks", "bfi", paste(block("a", c("f1", "f2"), traits), ";",
       block("b", c("g1", "g2"), c("A2", "A3", "A5", "O1", "O3", "O4")), "; g1 + g2 ~ f1 + f2"), rotation = geomin))
write_cases(cases, "sem_exploratory.json")
