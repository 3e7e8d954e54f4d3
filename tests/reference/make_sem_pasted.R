# Writes sem_pasted.json: lavaan's answers for the further syntax and options of its tutorial.
# Run it from this folder: Rscript make_sem_pasted.R
source("lavaan_cases.R")

polished <- run
run <- function(data, model, options) {
  if (isTRUE(options$growth)) {
    options <- c(options[names(options) != "growth"], meanstructure = TRUE, int_ov_free = FALSE, int_lv_free = TRUE)
  }
  if (!grepl("==|>|<", model)) return(polished(data, model, options))
  names(options) <- gsub("_", ".", names(options))
  tight <- list(control.outer = list(tol = 1e-10, itmax = 200), rel.tol = 1e-13)
  suppressWarnings(do.call(sem, c(list(model = model, data = read(data), control = tight), options)))
}

two <- "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6"
mimic <- "f =~ x1 + x2 + x3; f ~ x4 + x5"
curve <- "i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4; s =~ 0*t1 + 1*t2 + 2*t3 + 3*t4"
slopes <- "x1 ~ b1*x2 + b2*x3 + b3*x4"
cases <- list(
  case("orthogonal", "hs1939", paste(two, "; speed =~ x7 + x8 + x9; visual ~~ speed"), orthogonal = TRUE),
  case("growth", "growth", paste(curve, "; i + s ~ x1; t1 ~ x2"), growth = TRUE),
  case("equal", "hs1939", 'f = ~ x1 + x2 + equal("f=~x2")*x3 + x4; x1 ~ ~ x4'),
  case("equal-groups", "hs1939", 'f =~ x4 + equal(c("", "f=~x5"))*x5 + x6 + rep(0.5, 2)*x1', group = "school"),
  case("arithmetic", "hs1939", "f =~ x1 + 1/2*x2 + sqrt(2)*x3 + (2^-1)*x4 + a*x5; p := pnorm(a) + max(a, 0)"),
  case("phantom", "hs1939", "change =~ 0; x5 ~ 1*x4 + 1*change; x5 ~~ 0*x5; change ~ x4 + x6"),
  case("product", "hs1939", "x1 ~ x2 + x3 + x2:x3"),
  case("product-of-a-mediator", "hs1939", "x2 ~ x3; x1 ~ x2 + x3 + x2:x3; x2:x3 ~~ x2; x2:x3 ~~ x3; x4 ~ x1"),
  case("wishart", "hs1939", mimic, likelihood = "wishart"),
  case("wishart-groups", "hs1939", two, likelihood = "wishart", group = "school", group_equal = "loadings", tol = 1e-3),
  case("random-x", "hs1939", mimic, fixed_x = FALSE),
  case("random-x-mlm", "hs1939", mimic, fixed_x = FALSE, estimator = "MLM"),
  # lavaan's robust indices here differ from its own for the same model with x4 ~~ x5 written out.
  without_robust(case("random-x-fiml", "hs1939_missing", mimic, fixed_x = FALSE, missing = "fiml",
                      estimator = "MLR", tol = 1e-4)),
  case("random-x-groups", "hs1939", mimic, fixed_x = FALSE, group = "school", group_equal = "intercepts"),
  case("fixed-x-gls", "hs1939", mimic, fixed_x = TRUE, estimator = "GLS"),
  case("nonlinear", "hs1939", paste(slopes, "; b1 == (b2 + b3)^2"), tol = 1e-4),
  case("nonlinear-binding", "hs1939", paste(slopes, "; b1 == (b2 + b3)^2; b1 > exp(b2) - 1"), tol = 1e-4),
  case("order-of-loadings", "hs1939", "f =~ x4 + a*x5 + b*x6 + c*x1; b > a; c < a", estimator = "MLR", tol = 1e-4),
  case("standard-residual", "hs1939", "f =~ NA*x4 + a*x4 + x5 + x6; f ~~ 1*f; x4 ~~ e*x4; e == 1 - a^2", tol = 1e-4))
write_cases(cases, "sem_pasted.json")
