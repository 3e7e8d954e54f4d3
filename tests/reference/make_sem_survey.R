# Writes sem_survey.json: lavaan's answers for mixed items, least squares, weights and clusters.
# Run it from this folder: Rscript make_sem_survey.R
source("lavaan_cases.R")

# Skewed measurements c1 to c6 and ordinal items o1 to o6 of two factors, in 40 schools.
set.seed(1)
n <- 400
survey <- data.frame(school = sample(40, n, TRUE), sex = sample(c("f", "m"), n, TRUE),
                     age = round(rnorm(n, 14, 2), 1), urban = rbinom(n, 1, 0.4))
f <- 0.15 * (survey$age - 14) + 0.4 * survey$urban + 0.5 * rnorm(40)[survey$school] + 0.8 * rnorm(n)
k <- 0.4 * f + 0.4 * rnorm(40)[survey$school] + 0.8 * rnorm(n)
for (j in 1:6) {
  error <- rnorm(n)
  response <- runif(1, 0.7, 1) * (if (j <= 3) f else k) + 0.7 * error + 0.1 * (f + k) * (j == 3)
  survey[[paste0("c", j)]] <- round(j + (1 + j / 4) * (response + 0.1 * error^2), 1)
  survey[[paste0("o", j)]] <- findInterval(response, list(0.2, c(-0.4, 0.6), c(-0.7, 0, 0.9))[[1 + j %% 3]])
}
survey$weight <- round(7 * exp(0.3 * f + 0.4 * rnorm(n)), 1)
write.csv(survey, "data/survey.csv", row.names = FALSE, quote = FALSE)
for (name in grep("^[co][1-6]", names(survey), value = TRUE)) survey[[name]][runif(n) < 0.07] <- NA
write.csv(survey, "data/survey_missing.csv", row.names = FALSE, quote = FALSE, na = "")

measured <- "f =~ c1 + c2 + c3; k =~ c4 + c5 + c6"
ordinal <- "f =~ o1 + o2 + o3; k =~ o4 + o5 + o6"
mixed <- "f =~ o1 + c2 + o3; k =~ c4 + o5 + c6"
causes <- "; f ~ age + urban; k ~ f + age"
paths <- "o1 ~ age + urban; c2 ~ a*o1 + age; o3 ~ b*c2 + o1; ab := a*b"
apart <- "f ~~ 0.2*k"
equal <- c("thresholds", "loadings", "intercepts")

items <- function(id, data, model, ...) {
  case(id, data, model, ordered = unique(regmatches(model, gregexpr("o[1-6]", model))[[1]]), ..., tol = 1e-4)
}
plain <- function(...) case(..., tol = 1e-4)
cases <- list(
  items("mixed", "survey", mixed, indices = TRUE, restricted = apart),
  items("mixed-covariates-pairwise", "survey_missing", paste(mixed, causes), missing = "pairwise"),
  items("ordinal-covariates", "survey", paste(ordinal, causes), indices = TRUE),
  items("ordinal-mediator", "survey", paths),
  items("ordinal-chain", "survey", "o1 ~ age; o2 ~ o1 + urban; o3 ~ o2", parameterization = "theta"),
  items("theta-strict", "survey", ordinal, parameterization = "theta", group = "sex", group_equal = c(equal, "residuals")),
  items("theta-mixed-groups", "survey", mixed, parameterization = "theta", group = "sex", group_equal = equal),
  items("ordinal-ulsmv", "survey", ordinal, estimator = "ULSMV", restricted = apart),
  items("ordinal-dwls", "survey", ordinal, estimator = "DWLS"),
  items("mixed-wls", "survey", mixed, estimator = "WLS"),
  plain("mlmv", "survey", paste(measured, causes), estimator = "MLMV"),
  plain("continuous-dwls", "survey", measured, estimator = "DWLS", meanstructure = TRUE),
  plain("continuous-wls", "survey", measured, estimator = "WLS", indices = TRUE, restricted = apart),
  plain("continuous-wlsmv", "survey", paste(measured, causes), estimator = "WLSMV"),
  plain("continuous-ulsmv", "survey", measured, estimator = "ULSMV", group = "sex", group_equal = "loadings"),
  plain("weights", "survey", paste(measured, causes), weights = "weight"),
  plain("clusters", "survey", measured, cluster = "school", group = "sex", restricted = "f ~~ c(a, a)*k"),
  plain("weights-clusters", "survey", measured, weights = "weight", cluster = "school"),
  plain("weights-clusters-fiml", "survey_missing", measured, weights = "weight", cluster = "school", missing = "fiml", estimator = "MLR"),
  plain("clusters-mlm", "survey", paste(measured, causes), cluster = "school", estimator = "MLM"),
  plain("weights-uls", "survey", measured, weights = "weight", estimator = "ULS"),
  items("weights-ordinal", "survey_missing", ordinal, weights = "weight", missing = "pairwise"),
  items("weights-clusters-mixed", "survey", paste(mixed, causes), weights = "weight", cluster = "school"))
# Where the baseline's scaling is exactly 1, as it is here, lavaan forgets the model's own.
own <- which(sapply(cases, `[[`, "id") == "continuous-wlsmv")
cases[[own]]$expected$fit[c("cfi_robust", "tli_robust")] <- NULL
write_cases(cases, "sem_survey.json")
