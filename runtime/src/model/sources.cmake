set(SPGEN_MODEL_SOURCES
  src/model/arguments.c src/model/create.c src/model/exchange.c src/model/launch.c src/model/pieces.c src/model/run.c
  src/model/gemm.c src/model/view.c src/model/weights.c)
