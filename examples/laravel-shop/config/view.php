<?php

// For Laravel's error pages.
return ['paths' => [], 'compiled' => storage_path()];
