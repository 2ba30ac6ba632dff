connections:
  warehouse: ${FLIGHTS_WAREHOUSE:-duckdb:flights.duckdb}
  lake: parquet:lake

sources:
  airlines:
    from: data/airlines.csv
    requires:
      - unique(carrier)
      - name is not null
  airports:
    from: data/airports.csv
    nulls: [NA]
    columns: {lat: float64, lon: float64}
    requires:
      - unique(faa)
  planes:
    from: data/planes.csv
    nulls: [NA]
    requires:
      - unique(tailnum)
      - seats between 1 and 1000
  weather:
    from: data/weather.csv
    nulls: [NA]
    requires:
      - unique(origin, time_hour)
  flights:
    from: data/flights.csv.zip
    nulls: [NA]
    columns: {distance: int32}
    requires:
      - unique(time_hour, carrier, flight)
      - max_rows(100000000)
      - distance between 1 and 10000
      - or_null(dep_delay between -1440 and 1440)
      - carrier is not null and origin is not null and dest is not null
      - references(carrier, airlines.carrier)
      - references(origin, airports.faa)

validate:
  departed_flights_have_a_delay:
    query: SELECT count(*) FROM flights WHERE dep_time IS NOT NULL AND dep_delay IS NULL
    expected: [0]

flows:
  flight_details:
    sql: |
      SELECT f.time_hour, f.carrier, f.flight, airlines.name AS airline,
             f.origin, f.dest, airports.name AS destination, f.distance, f.dep_delay,
             planes.seats, weather.precip > 0 AS wet
      FROM flights f
      JOIN airlines USING (carrier)
      LEFT JOIN planes USING (tailnum)
      LEFT JOIN airports ON airports.faa = f.dest
      LEFT JOIN weather ON weather.origin = f.origin AND weather.time_hour = f.time_hour
    to: warehouse.flight_details
    ensures:
      - same_rows_as(flights)
      - unique(time_hour, carrier, flight)
      - airline is not null
      - or_null(seats >= 1)
    expect:
      every_departure: count(flight_details.dep_delay) == source.count(dep_time)

  carrier_delays:
    sql: |
      SELECT carrier, min(airline) AS airline, count(*) AS flights, sum(distance) AS miles,
             count(*) FILTER (WHERE dep_delay > 15) AS late,
             round(avg(dep_delay), 1) AS mean_delay,
             round(avg(dep_delay) FILTER (WHERE wet), 1) AS mean_delay_when_wet
      FROM flight_details
      GROUP BY carrier
    to: warehouse.carrier_delays
    key: [carrier]
    ensures:
      - flights >= 1
      - late <= flights
      - references(carrier, airlines.carrier)
      - conserves(miles, flights.distance)

  route_delays:
    sql: |
      SELECT origin, dest, min(destination) AS destination, count(*) AS flights,
             min(dep_delay) AS best_delay, max(dep_delay) AS worst_delay,
             round(avg(dep_delay), 1) AS mean_delay
      FROM flight_details
      GROUP BY origin, dest
    to: lake.route_delays
    key: [origin, dest]
    ensures:
      - or_null(best_delay <= worst_delay)
    expect:
      every_flight: sum(route_delays.flights) == count(flights)

verify:
  every_airline_flew:
    query: SELECT carrier FROM airlines EXCEPT SELECT carrier FROM carrier_delays
    expected: []
