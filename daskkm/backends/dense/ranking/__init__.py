"""Each row's few nearest centres, exactly, from the rounded scans."""
