# What the generators of sem_*.json share: `case` fits a model in lavaan, and `write_cases` saves.
suppressMessages(library(lavaan))
read <- function(name) {
  read.csv(if (name == "hs1939") "../../jaxfa/datasets/hs1939.csv" else sprintf("data/%s.csv", name))
}

wanted <- paste0("^(npar|chisq|df|pvalue|cfi|tli|rmsea|srmr|logl|aic|bic|chisq.scaling.factor)",
                 "(.ci.lower|.ci.upper)?(.scaled|.robust)?$")

# lavaan stops some 1e-5 short of the optimum. Scoring steps on its own gradient finish the way.
run <- function(data, model, options) {
  names(options) <- gsub("_", ".", names(options))
  names(options)[names(options) == "weights"] <- "sampling.weights"
  if (is.null(options$ordered)) options$ordered <- FALSE
  settings <- list(model = model, data = read(data), bad.marker.crit = 0,
                   em.h1.args = list(tol = 1e-12, max_iter = 1e5), check.gradient = FALSE,
                   optim.force.converged = TRUE, optim.attempts = 1)
  fitted <- function(...) suppressWarnings(do.call(sem, modifyList(c(settings, options), list(...))))
  fit <- fitted(control = list(rel.tol = 1e-13))
  if (grepl(">", model)) return(fit)  # those steps would cross a bound
  for (round in 1:40) {
    move <- lavInspect(fit, "inverted.information") %*% lavInspect(fit, "gradient")
    if (max(abs(move)) < 1e-10) return(fit)
    table <- parTable(fit)
    table$est[table$free > 0] <- table$est[table$free > 0] - move[table$free[table$free > 0]]
    fit <- fitted(start = table, fixed.x = lavInspect(fit, "options")$fixed.x, optim.method = "none")
  }
  stop("no convergence: ", model)
}

case <- function(id, data, model, ..., indices = FALSE, restricted = NULL, tol = 1e-5) {
  options <- list(...)
  fit <- run(data, model, options)
  rows <- as.data.frame(parameterEstimates(fit, standardized = TRUE))
  if (is.null(rows$group)) rows$group <- ifelse(rows$op == ":=", 0, 1)
  measures <- unclass(suppressWarnings(fitMeasures(fit)))
  measures <- measures[grepl(wanted, names(measures)) & !is.na(measures)]
  if (!"chisq.scaled" %in% names(measures)) measures <- measures[!grepl("robust", names(measures))]
  # lavaan's SRMR counts the arbitrary number that it holds for a pair never observed together.
  if (any(unlist(lavInspect(fit, "coverage")) == 0)) measures <- measures[names(measures) != "srmr"]
  expected <- list(parameters = with(rows, data.frame(lhs, op, rhs, group, est, se, std_all = std.all)),
                   fit = as.list(setNames(measures, gsub(".", "_", names(measures), fixed = TRUE))))
  if (indices) {
    found <- as.data.frame(suppressWarnings(modindices(fit)))
    if (is.null(found$group)) found$group <- 1
    found <- found[which(found$mi > 2 & found$op != "~*~"), c("lhs", "op", "rhs", "group", "mi", "epc")]
    expected$modification_indices <- `rownames<-`(found, NULL)
  }
  if (!is.null(restricted)) {
    test <- lavTestLRT(fit, run(data, paste(model, restricted, sep = "\n"), options))
    expected$comparison <- list(restriction = restricted, chi_square = test[2, "Chisq diff"], df = test[2, "Df diff"])
  }
  for (name in intersect(names(options), c("group_equal", "group_partial", "ordered"))) {
    options[[name]] <- I(options[[name]])
  }
  list(id = id, data = paste0(data, ".csv"), kind = "raw", columns = c(grep(":", lavNames(fit), value = TRUE, invert = TRUE),
                  options[["group"]], options$weights, options$cluster),
       n_obs = nobs(fit), options = c(list(model = model), options), expected = expected, tol = tol)
}

write_cases <- function(cases, file) {
  writeLines(jsonlite::toJSON(cases, auto_unbox = TRUE, digits = 9, na = "null"), file)
}

without_robust <- function(found) {
  found$expected$fit[grep("robust", names(found$expected$fit))] <- NULL
  found
}
