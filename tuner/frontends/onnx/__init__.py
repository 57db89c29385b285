"""Reads binary ONNX models."""
