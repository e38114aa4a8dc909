"""Result directories: their record, their contents and the migration of earlier formats."""
