"""Results out by REST, webhook and DICOM, and scans in through the DICOM node."""
