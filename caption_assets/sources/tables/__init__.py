"""Tables whose rows hold pictures, or say where they are: Parquet, Arrow and text lists."""
