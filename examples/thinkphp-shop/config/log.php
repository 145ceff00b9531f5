<?php

return ['default' => 'file', 'channels' => ['file' => ['type' => 'File', 'single' => 'shop']]];
