"""HolisticTraceAnalysis reads a folder of ranks, and works out compute, communication and their overlap."""

import sys

from hta.trace_analysis import TraceAnalysis

if __name__ == "__main__":
    job = TraceAnalysis(trace_dir=sys.argv[1])
    job.get_temporal_breakdown(visualize=False)
    job.get_comm_comp_overlap(visualize=False)
