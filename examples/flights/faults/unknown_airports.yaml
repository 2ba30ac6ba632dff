# Every destination seems to be a known airport. Exit 9: four are not.
sources:
  airports: {from: ../data/airports.csv, nulls: [NA], columns: {lat: float64, lon: float64}}
  flights:
    from: ../data/flights.csv.zip
    nulls: [NA]
    requires:
      - references(dest, airports.faa)
