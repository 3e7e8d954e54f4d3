# Writes posterior.json: lavaan's posterior modes, and mirt's means and errors on lavaan's estimates.
# Run it from this folder. mirt's own graded items are logistic, so these are probit ones.
suppressMessages({ library(lavaan); library(mirt); library(jsonlite) })

bfi <- read.csv("data/bfi.csv")[1:1000, ]
N <- "n =~ N1 + N2 + N3 + N4"; E <- "e =~ E3 + E4 + E5"; A <- "a =~ A2 + A3 + A4 + A5"
models <- list(
  one = list(syntax = N, nodes = 201),
  two = list(syntax = c(N, E), nodes = 71),
  three = list(syntax = c(N, E, A), nodes = 41),
  bifactor = list(
    syntax = c("g =~ E3 + E4 + E5 + A2 + A3 + A4 + A5 + N1 + N2 + N3 + N4", N, A, "g ~~ 0*n + 0*a; n ~~ 0*a"),
    options = list(std_lv = TRUE), nodes = 41
  ),
  second_order = list(syntax = c(N, E, A, "c =~ C1 + C2 + C3", "g =~ e + a + n + c")),
  regression = list(syntax = c(N, E, A, "a ~ n + e")),
  mixed = list(syntax = c(N, E), options = list(ordered = c("N1", "N2", "E3", "E5"))),
  theta = list(syntax = c(N, E), options = list(parameterization = "theta")),
  # Where a group has intercepts, lavPredict takes them off twice; these groups have none.
  # With covariates too its modes are not those of its model, so the tests work both out themselves.
  groups = list(syntax = N, options = list(group = "gender"))
)

by_mirt <- function(fit, rows, nodes) {
  est <- lavInspect(fit, "est"); k <- ncol(est$lambda); sd <- sqrt(diag(est$psi))
  chances <- function(par, Theta, ncat) {
    line <- drop(Theta %*% par[1:k])
    below <- cbind(0, pnorm(outer(-line, par[-(1:k)], "+")), 1)
    pmax(below[, -1] - below[, -(ncat + 1)], 1e-300)
  }
  start <- setNames(c(rep(1, k), -2:2), c(paste0("s", 1:k), paste0("t", 1:5)))
  item <- createItem("probit", start, rep(TRUE, k + 5), chances)
  call <- function(pars) mirt(bfi[colnames(rows)], k, "probit", customItems = list(probit = item),
                              pars = pars, TOL = NaN, quadpts = 3, verbose = FALSE)
  values <- call("values")
  for (x in colnames(rows)) {
    own <- c(est$lambda[x, ] * sd, est$tau[paste0(x, "|t", 1:5), 1]) / sqrt(est$theta[x, x])
    values$value[values$item == x] <- own
  }
  found <- fscores(call(values), "EAP", response.pattern = as.matrix(rows), cov = cov2cor(unclass(est$psi)),
                   quadpts = nodes, theta_lim = c(-6, 6))
  sweep(found[, 1:(2 * k)], 2, c(sd, sd), "*")
}

cases <- lapply(names(models), function(id) {
  model <- models[[id]]; syntax <- paste(model$syntax, collapse = "\n")
  options <- setNames(as.list(model$options), gsub("_", ".", names(model$options)))
  fit <- do.call(sem, modifyList(list(model = syntax, data = bfi, ordered = TRUE, missing = "pairwise"), options))
  items <- lavNames(fit)
  rows <- bfi[1:10, c(items, model$options$group)]
  rows[1, items] <- 1; rows[2, items] <- 6; rows[3, items] <- rep_len(c(1, 6), length(items))
  rows[4, items[-2]] <- NA; rows[5:7, items[c(1, 3)]] <- NA
  # With the fitted rows, every category occurs.
  both <- rbind(rows, bfi[1:300, colnames(rows)])
  modes <- lavPredict(fit, both, method = "EBM", assemble = TRUE)[1:10, lavNames(fit, "lv"), drop = FALSE]
  case <- list(id = id, syntax = syntax, options = model$options, columns = colnames(rows),
               rows = unname(as.matrix(rows)), modes = unname(as.matrix(modes)))
  if (!is.null(model$nodes)) case$means <- unname(by_mirt(fit, rows, model$nodes))
  case
})
write_json(cases, "posterior.json", digits = 5, auto_unbox = TRUE, na = "null", null = "null")
