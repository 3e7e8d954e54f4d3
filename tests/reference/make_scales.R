# Writes scales.json: psych's alpha and scores, semTools' reliabilities and ladders of invariance,
# and lavaan's errors of standardised estimates. Run it from the root of the repository.
suppressMessages({library(psych); library(lavaan); library(semTools); library(jsonlite)})
bfi <- read.csv("tests/reference/data/bfi.csv")
hs <- read.csv("jaxfa/datasets/hs1939.csv")

keys <- list(
  agree = c("-A1", "A2", "A3", "A4", "A5"),
  careful = c("C1", "C2", "C3", "-C4", "-C5"),
  social = c("A2", "A3", "-E1", "-E2", "E3", "E4")
)
alphas <- lapply(keys, function(own) {
  items <- sub("^-", "", own)
  a <- suppressWarnings(psych::alpha(bfi[items], keys = ifelse(own == items, 1, -1)))
  list(alpha = a$total$raw_alpha, alpha_standardized = a$total$std.alpha,
       item_rest = a$item.stats$r.drop, alpha_if_dropped = a$alpha.drop$raw_alpha)
})
rows <- c(1:5, which(!complete.cases(bfi[c(1:10)]))[1:10])
scores <- scoreItems(keys, bfi, impute = "none")$scores[rows, ]
scales <- list(keys = keys, alphas = alphas, rows = rows - 1, scores = unname(scores))

three <- "visual =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nspeed =~ x7 + x8 + x9"
two <- "N =~ N1 + N2 + N3 + N4\nA =~ A2 + A3 + A4 + A5"
bifactor <- paste(
  "g =~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + x9", "textual =~ x4 + x5 + x6",
  "speed =~ x7 + x8 + x9", "g ~~ 0*textual + 0*speed", "textual ~~ 0*speed", sep = "\n")
some <- bfi[1:900, ]
cut_at <- function(cuts) { d <- some; d[1:25] <- lapply(d[1:25], findInterval, cuts); d }
data_of <- list(hs = hs, bfi = some, binary = cut_at(4), three = cut_at(c(3, 5)))
fitted <- function(syntax, data, options) {
  names(options) <- gsub("_", ".", names(options))
  do.call(cfa, c(list(syntax, data = data_of[[data]]), options))
}
by_factor <- function(x) if (is.data.frame(x)) as.list(x[-1]) else as.list(unclass(x))

case <- function(id, syntax, data, ..., higher = character(0)) {
  fit <- fitted(syntax, data, options <- list(...))
  omega <- function(...) by_factor(compRelSEM(fit, obs.var = FALSE, return.total = TRUE, higher = higher, ...))
  found <- list(id = id, syntax = syntax, data = data, options = options, omega = omega(),
                ave = by_factor(AVE(fit, obs.var = FALSE)))
  if (is.null(options$ordered)) {
    found$alpha <- by_factor(compRelSEM(fit, tau.eq = TRUE))
  } else if (is.null(options$group)) found$omega_latent <- omega(ord.scale = FALSE)
  if (id %in% c("three", "ordinal")) {
    ratios <- function(x) unclass(htmt(syntax, sample.cov = lavInspect(fit, "sampstat")$cov, htmt2 = x))
    found$htmt <- unname(ratios(FALSE)); found$htmt2 <- unname(ratios(TRUE))
  }
  std <- standardizedSolution(fit)
  group <- if (is.null(std$group)) 1 * (std$op != ":=") else std$group
  c(found, list(std_se = as.list(setNames(std$se, paste0(std$lhs, std$op, std$rhs, "|", group)))))
}
models <- list(
  case("three", paste(three, "x1 ~~ x9", sep = "\n"), "hs"),
  case("bifactor", bifactor, "hs", std_lv = TRUE),
  case("second-order", paste(three, "g =~ visual + textual + speed", sep = "\n"), "hs", higher = "g"),
  case("groups", three, "hs", group = "school", group_equal = c("loadings", "intercepts"), estimator = "mlr"),
  case("structural", paste(three, "speed ~ visual + ageyr\ntextual ~ visual", sep = "\n"), "hs"),
  case("ordinal", two, "bfi", ordered = TRUE),
  case("ordinal-groups", two, "three", ordered = TRUE, group = "gender")
)

ladder <- function(id, syntax, data, group, steps, ...) {
  options <- list(...)
  fits <- lapply(steps, function(equal) {
    if (is.null(options$ordered)) {
      return(fitted(syntax, data, c(options, list(group = group, group_equal = equal))))
    }
    model <- measEq.syntax(syntax, data = data_of[[data]], group = group, group.equal = equal,
                           ordered = lavNames(lavaanify(syntax)), parameterization = "theta",
                           ID.cat = "Wu.Estabrook.2016")
    fitted(as.character(model), data, c(options, list(group = group, parameterization = "theta")))
  })
  tests <- lapply(2:length(fits), function(i) lavTestLRT(fits[[i - 1]], fits[[i]])[2, ])
  chisq <- if (is.null(options$estimator) && is.null(options$ordered)) "chisq" else "chisq.scaled"
  list(id = id, syntax = syntax, data = data, group = group, options = options, steps = names(steps),
       chi_square = sapply(fits, fitMeasures, chisq), df = sapply(fits, fitMeasures, "df"),
       chi_square_diff = sapply(tests, `[[`, "Chisq diff"), p_value_diff = sapply(tests, `[[`, "Pr(>Chisq)"))
}
kinds <- c("thresholds", "loadings", "intercepts", "residuals")
plain <- list(configural = "", metric = kinds[2], scalar = kinds[2:3], strict = kinds[2:4])
ordinal <- list(configural = "", thresholds = kinds[1], metric = kinds[1:2], scalar = kinds[1:3], strict = kinds)
ladders <- list(
  ladder("ml", three, "hs", "school", plain),
  ladder("mlr-partial", three, "hs", "school", plain, estimator = "mlr", group_partial = c("x3~1", "visual=~x2")),
  ladder("ordinal", two, "bfi", "gender", ordinal, ordered = TRUE),
  ladder("three-categories", two, "three", "gender", ordinal[-2], ordered = TRUE),
  ladder("binary", two, "binary", "gender", ordinal[-(2:3)], ordered = TRUE)
)
write_json(list(scales = scales, models = models, ladders = ladders), "tests/reference/scales.json",
           auto_unbox = TRUE, digits = I(6), na = "null")
