# Writes sem_extra.json: lavaan's answers for syntax and options that sem.json leaves out.
# Run it from this folder: Rscript make_sem_extra.R
source("lavaan_cases.R")

# Two versions of the pupils' scores: with heavy tails, and with x1 and x6 never observed together.
pupils <- read("hs1939")[paste0("x", 1:6)]
set.seed(1)
heavy <- scale(pupils, scale = FALSE) * sqrt(3 / rchisq(nrow(pupils), 3))
write.csv(round(heavy, 2), "data/hs1939_heavy.csv", row.names = FALSE, quote = FALSE)
pupils$x1[1:150] <- pupils$x6[151:301] <- NA
write.csv(round(pupils, 2), "data/hs1939_planned.csv", row.names = FALSE, quote = FALSE, na = "")

two <- "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6"
mimic <- paste(two, "; visual + textual ~ x7 + x8")
items <- paste0("N", 1:5)
ordinal <- "n =~ N1 + N2 + N3 + N4 + N5"
zero <- "visual ~~ 0*textual"
cases <- list(
  case("effects-coding", "hs1939", "f =~ NA*x4 + a*x4 + b*x5 + c*x6 + x1; a + b + c == 3; r := (a/b)^2 - sqrt(c)"),
  case("bound", "hs1939", "f =~ x1 + a*x2 + x3 + x9; x1 ~~ v*x1; v > 1; a < 5", tol = 1e-4),
  case("labelled-marker", "hs1939", "f =~ a*x4 + a*x5 + x6 + start(0.4)*x1"),
  case("single-indicator", "hs1939", "f =~ x4 + x5 + x6; s =~ x1; x9 ~ f + s; x8 ~ f; x4 ~~ x8", indices = TRUE),
  case("random-covariate", "hs1939", "x9 ~ x1 + x7 + x4; x1 ~~ x7; x9 ~ 1"),
  case("loop", "hs1939", "x1 ~ x9 + x2 + x3; x9 ~ x1 + x7 + x8; x1 ~~ x9"),
  case("indicator-as-predictor", "hs1939", paste(two, "; x9 ~ x1 + textual; x2 ~ sex"), meanstructure = TRUE),
  case("mimic-mlm", "hs1939", mimic, estimator = "MLM", meanstructure = TRUE, restricted = zero),
  case("mimic-mlr", "hs1939", mimic, estimator = "MLR", restricted = zero, indices = TRUE),
  case("mimic-gls", "hs1939", mimic, estimator = "GLS", meanstructure = TRUE),
  case("mimic-uls", "hs1939", mimic, estimator = "ULS"),
  case("mimic-fiml", "hs1939_missing", mimic, missing = "fiml", estimator = "MLR"),
  case("fiml-indices", "hs1939_missing", two, missing = "fiml", indices = TRUE, restricted = zero),
  case("fiml-robust", "hs1939_missing", two, missing = "fiml", estimator = "MLR", restricted = zero),
  case("fiml-planned", "hs1939_planned", two, missing = "fiml", tol = 1e-4),
  case("heavy-mlm", "hs1939_heavy", two, estimator = "MLM"),
  case("heavy-mlr", "hs1939_heavy", two, estimator = "MLR", meanstructure = TRUE),
  case("partial-marker", "hs1939", two, group = "school", group_equal = "loadings", group_partial = "visual =~ x1"),
  case("gls-indices", "hs1939", two, estimator = "GLS", indices = TRUE),
  case("uls-indices", "hs1939", two, estimator = "ULS", indices = TRUE),
  case("groups-labels", "hs1939", "f =~ x4 + c(a, b)*x5 + d*x6 + c(0.4, NA)*x1; gap := a - b", group = "school"),
  case("groups-std-lv", "hs1939", two, group = "school", std_lv = TRUE, indices = TRUE,
       group_equal = c("loadings", "intercepts", "residuals"), group_partial = "x3 ~ 1"),
  case("groups-mlm", "hs1939", two, group = "school", estimator = "MLM", group_equal = c("loadings", "intercepts")),
  case("groups-mlr", "hs1939", mimic, group = "school", estimator = "MLR", group_equal = c("regressions", "lv.covariances")),
  case("groups-gls", "hs1939", two, group = "school", estimator = "GLS", group_equal = c("loadings", "intercepts")),
  case("groups-uls", "hs1939", two, group = "school", estimator = "ULS", group_equal = c("loadings", "intercepts")),
  case("groups-fiml", "bfi", ordinal, group = "gender", missing = "fiml", estimator = "MLR", group_equal = "loadings"),
  case("ordinal-pairwise", "bfi", paste(ordinal, "; N1 ~~ N2; N4 ~~ a*N5"), ordered = items, missing = "pairwise",
       indices = TRUE, restricted = "a == 0"),
  case("ordinal-outcome", "bfi", "n =~ N1 + N2 + N3; c =~ C1 + C2 + C3; E2 ~ n + c",
       ordered = c("N1", "N2", "N3", "C1", "C2", "C3", "E2")),
  case("ordinal-groups", "bfi", ordinal, ordered = items, group = "gender"),
  case("ordinal-thresholds", "bfi", ordinal, ordered = items, group = "gender", group_equal = "thresholds"),
  case("ordinal-invariance", "bfi", ordinal, ordered = items, group = "gender", group_equal = c("loadings", "thresholds")),
  case("ordinal-scalar", "bfi", ordinal, ordered = items, group = "gender", group_equal = c("loadings", "thresholds", "intercepts")))
write_cases(cases, "sem_extra.json")
