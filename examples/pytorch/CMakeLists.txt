cmake_minimum_required(VERSION 3.22)
project(denoiser LANGUAGES C)

find_package(spgen REQUIRED)

spgen_add_library(denoiser SPEC denoiser.yaml SHARED)
spgen_add_library(denoiser_training SPEC denoiser.yaml SHARED RANKS 2 BACKWARD)
