# Datasets that `sciuq.open_dataset` and recipes can open by name.

# Variables for the paths below. The environment's own values come first.
environment:
  SCIUQ_TEST_DATA: ../shared/data

datasets:
  era5_global:
    path: ${SCIUQ_TEST_DATA}/era5_global/*.zarr
    description: ERA5, global at 2.5°, six-hourly, December 2025 to February 2026
    licence: ECMWF and the Copernicus Climate Change Service, CC BY 4.0
    variables: [msl, vo]

  era_interim:
    path: ${SCIUQ_TEST_DATA}/era_interim/*_ei.nc
    description: ERA-Interim, western Europe at 2.5°, daily, 2000 to 2010; z at 500 hPa, t at 850 hPa
    licence: ECMWF; the files state no licence
    variables: [z, t, msl]
